package filter

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/amqp/codec"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/message"
)

var (
	noon    = time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)
	someID  = codec.UUID{0x00, 0x11, 0x22, 0x33, 0x44, 0x55, 0x66, 0x77, 0x88, 0x99, 0xaa, 0xbb, 0xcc, 0xdd, 0xee, 0xff}
	arrival = Context{Sequence: 42, EnqueuedAt: noon.UnixMilli(), Size: 300, Seed: [16]byte{1}}
)

func newMessage(edits message.Edits, properties Values) *message.Message {
	m := new(message.Message).Edited(edits.SetProperties(properties.Map()))
	return &m
}

// order has a property of every type.
func order() *message.Message {
	fields := message.Edits("").SetField(message.ID, someID).SetField(message.CorrelationID, uint64(7)).
		SetField(message.Subject, "paid").SetField(message.ContentType, codec.Symbol("text/plain")).
		SetTimeToLive(60_000).SetAnnotation(message.AnnotationPartitionKey, "eu")
	return newMessage(fields, Values{
		"color": "red", "Größe": "XL", "odd name]": "it's", "a.b": 1, "and": 2, "which": "color", "shape": "r_d",
		"id": 1, "ID": 2, "nothing": nil, "rush": true, "discount": "50%",
		"i8": int8(-8), "i16": int16(-16), "i32": int32(-32), "i64": int64(-64),
		"u8": uint8(8), "u16": uint16(16), "u32": uint32(32), "u64": uint64(math.MaxUint64),
		"f32": float32(1.5), "f64": 2.5, "nan": math.NaN(),
		"due": noon.Add(time.Hour), "wait": 90 * time.Second, "key": someID, "bytes": []byte{1, 2},
		"symbol": codec.Symbol("sym"), "char": codec.Raw{codeChar, 0, 0, 0x20, 0xac},
		"d32":    codec.Raw{codeDecimal32, 0x31, 0x80, 0x04, 0xd2}, // 1234e-2
		"d32big": codec.Raw{codeDecimal32, 0x6c, 0xb8, 0x96, 0x7f}, // 9999999, in the form with a prefix
		"d64":    codec.Raw{codeDecimal64, 0xb1, 0xa0, 0, 0, 0, 0, 0, 15},
		"d128":   codec.Raw{codeDecimal128, 0x30, 0x3e, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1},
		"uri":    codec.Described{Descriptor: uriDescriptor, Value: "https://example.com/"},
		"offset": codec.Described{Descriptor: offsetDescriptor, Value: int64(621355968000000000)},
		"list":   codec.Raw(codec.Append(nil, []any{"x"})),
	})
}

func sqlRule(name, expression, action string) Rule {
	return Rule{Name: name, Filter: Filter{Kind: SQL, Expression: expression}, Action: &Action{Expression: action}}
}

func mustCompile(t testing.TB, r Rule) *Compiled {
	t.Helper()
	c, err := Compile(r)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func mustAdd(t testing.TB, table *Table, subscription uint64, r Rule) *Compiled {
	t.Helper()
	c := mustCompile(t, r)
	if err := table.Add(subscription, c); err != nil {
		t.Fatal(err)
	}
	return c
}

func routeOne(t testing.TB, r Rule, m *message.Message) []Match {
	t.Helper()
	var table Table
	mustAdd(t, &table, 1, r)
	return table.Route(m, arrival, nil)
}

// verdict tells false from unknown by trying the negation too.
func verdict(t testing.TB, expression string, parameters Values, m *message.Message) string {
	t.Helper()
	for _, try := range [][2]string{{expression, "true"}, {"NOT (" + expression + ")", "false"}} {
		matches := routeOne(t, Rule{Name: "r", Filter: Filter{Kind: SQL, Expression: try[0], Parameters: parameters}}, m)
		switch {
		case len(matches) == 0:
		case matches[0].Err != nil:
			return strings.TrimPrefix(matches[0].Err.Error(), `the filter of rule "r" failed: `)
		default:
			return try[1]
		}
	}
	return "unknown"
}

func TestSQLFilters(t *testing.T) {
	parameters := Values{"@color": "red", "Limit": 3, "@noon": noon, "@hour": time.Hour, "@bytes": []byte{1, 2}, "@none": nil}
	for want, expressions := range map[string][]string{
		"true": {
			`1=1`, `TRUE`, `color = 'red'`, `COLOR <> 'Red'`, `color != 'blue'`, `color > 'blue' and color <= 'red'`,
			`user.color = 'red'`, `größe = 'XL'`, `[odd name]]] = 'it''s'`, `"odd name]" = 'it''s'`, `[a.b] = 1`, `user.and = 2`,
			`id = 1 AND ID = 2`, "\tcolor\r\n=\u00a0'red'",
			`i8 + i16 + i32 + i64 = -120`, `u8 + u16 + u32 = 56`, `f32 + f64 = 4`, `u64 > 9223372036854775807`, `u64 % 10 = 5`,
			`u64 - 1 = 18446744073709551614`, `-9223372036854775808 < i64`, `9007199254740993 > 9007199254740992`, `u64 > 1.5`,
			`d32 = 12.34`, `d32big = 9999999`, `d64 = -1.5`, `d128 = 0.1`, `char = '€'`, `symbol = 'sym'`, `bytes = @bytes`,
			`uri LIKE 'https:%'`, `offset = '1970-01-01'`, `rush = TRUE`, `rush <> FALSE`, `nan <> nan`,
			`1 + 2 * 3 = 7`, `(1 + 2) * 3 = 9`, `10 - 2 - 3 = 5`, `7 / 2 = 3`, `-7 / 2 = -3`, `-7 % 2 = -1`, `7 / 2.0 = 3.5`, `7.5 % 2 = 1.5`,
			`0.5E-2 = .005`, `1e3 = 1000`, `- -1 = +1`, `color + '!' = 'red!'`,
			`1=1 OR 1=1 AND 1=0`, `NOT 1=0 AND 1=1`, `NOT NOT 1=1`, `((1=1))`, `missing = 1 OR 1=1`, `1=1 OR 1/0 = 1`,
			`missing IS NULL`, `nothing IS NULL`, `color IS NOT NULL`, `EXISTS(nothing)`, `NOT EXISTS (missing)`, `EXISTS(list)`,
			`color IN ('blue', 'red')`, `color NOT IN ('blue')`, `u8 IN (NULL, 4 + 4)`,
			`color LIKE 'r%'`, `color LIKE '_e_'`, `color NOT LIKE 'R%'`, `char LIKE '_'`, `color LIKE shape`, `color LIKE '%' + 'd'`,
			`discount LIKE '__!%' ESCAPE '!'`, `'a!' LIKE 'a!!' ESCAPE '!'`, `'' LIKE '%'`,
			`property('color') = 'red'`, `p(which) = 'red'`, `p('sys.Label') = 'paid'`, `p('user.color') = 'red'`, `EXISTS(p(which))`, `p IS NULL`,
			`color = @color`, `@limit = 3`, `due > @noon`, `due - @noon = @hour`, `@noon + @hour = due`, `@hour + @noon = due`, `-wait < wait`,
			`due = '2030-01-31T14:00:00+01:00'`, `due - '01:00:00' = @noon`, `wait = 'PT90S'`, `key = '00112233-4455-6677-8899-AABBCCDDEEFF'`,
			`newid() <> newid()`,
			`sys.Label = 'paid'`, `SYS.[label] = 'paid'`, `sys.ContentType = 'text/plain'`, `sys.To IS NULL`, `NOT EXISTS(sys.ReplyTo)`,
			`sys.MessageId = '00112233-4455-6677-8899-aabbccddeeff'`, `sys.CorrelationId = '7'`, `sys.PartitionKey = 'eu'`,
			`sys.TimeToLive = '00:01:00'`, `sys.EnqueuedTimeUtc = @noon`, `sys.SequenceNumber = 42`, `sys.Size = 300`, `sys.DeliveryCount = 0`,
		},
		"false": {
			`1=0`, `FALSE`, `color = 'RED'`, `missing = 1 AND 1=0`, `1=0 AND 1/0 = 1`, `nan = nan`, `nan < 1`, `color IS NULL`,
			`color IN ('a', 'b')`, `color LIKE 'r'`, `color LIKE 'red_'`, `color LIKE 're%ed'`, `'50x' LIKE '__!%' ESCAPE '!'`, `u64 = -1`,
		},
		"unknown": {
			`missing = 1`, `missing <> 1`, `nothing = NULL`, `color = @none`, `missing + 1 > 0`, `-missing = 0`, `missing = 1 AND 1=1`,
			`missing = 1 OR 1=0`, `missing IN (1)`, `missing NOT IN (1)`, `u8 NOT IN (1, NULL)`, `missing LIKE '%'`,
			`color LIKE missing`, `color LIKE '%' ESCAPE NULL`, `p(missing) = 1`, `sys.To = 'x'`,
		},
		"cannot compare a string with a number":                   {`color = 1`, `color IN (1)`, `color = 1 OR 1=1`},
		"cannot compare a time with a string":                     {`due = 'soon'`},
		"cannot compare a compound value with a compound value":   {`list = list`},
		"cannot apply * to a string and a number":                 {`color * 2 = 1`},
		"cannot apply + to a time and a time":                     {`due + due = due`},
		"cannot apply - to a string":                              {`-color = 1`},
		"division by zero":                                        {`1 / 0 = 1`, `1 % 0 = 1`, `1.5 / 0 = 1`},
		"the result 18446744073709551616 does not fit in 64 bits": {`u64 + 1 = 0`, `4294967296 * 4294967296 = 0`},
		"LIKE needs a string, not a number":                       {`u8 LIKE '8'`},
		"the pattern of LIKE must be a string":                    {`color LIKE u8`},
		"the name of a property must be a string, not a number":   {`p(1) = 1`},
	} {
		for _, expression := range expressions {
			if got := verdict(t, expression, parameters, order()); got != want {
				t.Errorf("%s: got %s, want %s", expression, got, want)
			}
		}
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	filter := func(expression string) Rule { return sqlRule("r", expression, "") }
	action := func(expression string) Rule { return sqlRule("r", "1=1", expression) }
	correlation := func(f Filter) Rule { f.Kind = Correlation; return Rule{Name: "r", Filter: f} }
	for _, tc := range []struct {
		rule Rule
		want string
	}{
		{filter(""), "at character 1, expected a value but found the end"},
		{filter("color"), "at character 6, expected a comparison, IS, IN or LIKE but found the end"},
		{filter("a AND b = 1"), "at character 3, expected a comparison, IS, IN or LIKE but found AND"},
		{filter("größe == 1"), "at character 8, expected a value but found ="},
		{filter("a = 1 b = 2"), "at character 7, expected an operator or the end but found b"},
		{filter("a = 1 AND"), "at character 10, expected a value but found the end"},
		{filter("a = OR"), "at character 5, expected a value but found OR"},
		{filter("(a = 1"), "at character 7, expected ) but found the end"},
		{filter("a = 'x"), "at character 5, ' is never closed by '"},
		{filter("[a = 1"), "at character 1, [ is never closed by ]"},
		{filter("a = ‘x’"), "at character 5, '‘' has no meaning here"},
		{filter("a IN ()"), "at character 7, expected a value but found )"},
		{filter("a NOT 1"), "at character 7, expected IN or LIKE but found 1"},
		{filter("a IS 1"), "at character 6, expected NULL but found 1"},
		{filter("a = 99999999999999999999"), "at character 5, the number 99999999999999999999 is too large"},
		{filter("a = 1e999"), "at character 5, the number 1e999 is too large"},
		{filter("a = @b"), "at character 5, the rule gives no value for the parameter @b"},
		{filter("len(a) = 1"), "at character 1, there is no function len"},
		{filter("1=1 OR sys.Lable = 1"), `at character 8, there is no system property "Lable"; there are MessageId`},
		{filter("order.id = 1"), `at character 1, "order" is not a scope`},
		{filter("a LIKE 'x' ESCAPE 'ab'"), "at character 8, the ESCAPE of LIKE must be one character"},
		{filter("a LIKE 'x!' ESCAPE '!'"), "ends with its escape character"},
		{filter("a = '\xff'"), "it is not UTF-8"},
		{filter(strings.Repeat("(", 1_000_000)), "it has 1000000 characters, limit 1024"},
		{action("a = 1"), `the action of rule "r" is not valid: at character 1, expected SET or REMOVE but found a`},
		{action("SET a"), "at character 6, expected = but found the end"},
		{action("SET a = 1,"), "at character 11, expected SET or REMOVE but found the end"},
		{action("SET sys.Size = 1"), "at character 5, sys.Size cannot be changed"},
		{action(strings.Repeat("REMOVE a;", 33)), "at character 289, there are more than 32 statements"},
		{correlation(Filter{}), "needs at least one property"},
		{correlation(Filter{Label: strings.Repeat("x", 1025)}), "its Label must be UTF-8 text of at most 1024"},
		{correlation(Filter{Properties: Values{"a": nil}}), "equals nothing"},
		{correlation(Filter{Properties: Values{"a": []any{1}}}), `the value of "a" must be a string`},
		{correlation(Filter{Properties: Values{"a": strings.Repeat("x", 40_000)}}), "limit 32768"},
		{Rule{Name: "r"}, "is not a kind of filter"},
		{Rule{Name: "a/b", Filter: Filter{Kind: True}}, "is not a valid name"},
	} {
		if _, err := Compile(tc.rule); !errors.Is(err, fault.BadArgument) || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("got %v, want %s", err, tc.want)
		}
	}
}

func TestDeepestNestingWorks(t *testing.T) {
	const depth = (MaxExpression - 3) / 2
	if len(routeOne(t, sqlRule("r", strings.Repeat("(", depth)+"1=1"+strings.Repeat(")", depth), ""), order())) != 1 {
		t.Error("the message was not selected")
	}
}

func TestRulesSurviveJSON(t *testing.T) {
	values := Values{
		"s": "<\x00>", "i": int32(1), "l": int64(math.MaxInt64), "u": uint8(2), "f": math.Inf(1), "b": true,
		"t": noon, "d": time.Minute, "id": someID, "bytes": []byte{0xff}, "symbol": codec.Symbol("x"),
	}
	for _, rule := range []Rule{
		Default(),
		{"a", Filter{Kind: SQL, Expression: "x = @s", Parameters: values}, &Action{"SET y = @i", values}, noon},
		{"b", Filter{Kind: Correlation, Label: "é", To: "t", Properties: values}, nil, noon},
	} {
		stored, err := json.Marshal(mustCompile(t, rule).Rule())
		var loaded Rule
		if err := errors.Join(err, json.Unmarshal(stored, &loaded)); err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(loaded, rule) {
			t.Errorf("got %+v, want %+v", loaded, rule)
		}
	}
}

func FuzzRule(f *testing.F) {
	f.Add(`color IN ('red', @p) AND NOT (u64 % 7 > -f32 OR [a.b] IS NULL)`, `SET sys.TimeToLive = wait; REMOVE id`, []byte{0x54, 1})
	f.Add(`p(which) LIKE '%_e!%' ESCAPE '!' OR EXISTS(x) OR due - @p > wait`, `SET i8 = x, SET n = newid() SET sys.To = x`, []byte{0xa1, 2, 0xc3, '%'})
	f.Add(`x = x`, `SET x = x + 1; SET d32 = 1`, []byte{codeDecimal32, 0x78, 0, 0, 0})
	f.Fuzz(func(t *testing.T, expression, action string, encoded []byte) {
		raw, _, err := codec.Split(encoded)
		if err != nil {
			return
		}
		rule := sqlRule("r", expression, action)
		rule.Filter.Parameters = Values{"@p": "red"}
		if _, err := Compile(rule); err != nil {
			if !errors.Is(err, fault.BadArgument) {
				t.Fatalf("refused with %v", fault.Of(err))
			}
			return
		}
		m := order().Edited(message.Edits("").SetProperty("x", raw))
		matches := routeOne(t, rule, &m)
		if again := routeOne(t, rule, &m); !reflect.DeepEqual(matches, again) {
			t.Fatalf("routed as %v, then as %v", matches, again)
		}
		for _, match := range matches {
			edited := m.Edited(match.Edits)
			if _, err := message.Parse(edited.Append(nil)); err != nil {
				t.Fatal(err)
			}
		}
	})
}
