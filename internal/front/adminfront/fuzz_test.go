package adminfront

import (
	"bufio"
	"bytes"
	"strings"
	"testing"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/filter"
)

// rewrite reads a description or a rule and writes it out, if it is valid.
func rewrite(body string) (written string, valid bool) {
	content, err := parseEntry(strings.NewReader(body))
	if err != nil {
		return "", false
	}
	var out bytes.Buffer
	x := &writer{bufio.NewWriter(&out)}
	x.raw("<entry><content>")
	if e := content.child(ruleRoot); e != nil {
		rule, readErr := readRule(e)
		compiled, err := filter.Compile(rule)
		if valid = readErr == nil && err == nil; valid {
			x.element(ruleRoot, func() { writeRule(x, new(compiled.Rule())) })
		}
	} else {
		info := entity.Info{Description: entity.New(entity.Queue, "q")}
		err := readSettings(content.child(rootOf(entity.Queue)), &info.Description, new(entity.Description))
		if valid = err == nil && info.Check() == nil && !info.Partitioned; valid {
			x.element(rootOf(entity.Queue), func() { writeDescription(x, &info) })
		}
	}
	x.raw("</content></entry>")
	_ = x.out.Flush() // a buffer cannot fail
	return out.String(), valid
}

// Clients update by sending back what they read, which must change nothing.
func FuzzEntry(f *testing.F) {
	for _, content := range []string{
		`<QueueDescription><LockDuration>PT5S</LockDuration><UserMetadata>&lt;&#13;</UserMetadata><AuthorizationRules><AuthorizationRule>` +
			`<KeyName>k</KeyName><Rights><AccessRights>Send</AccessRights></Rights></AuthorizationRule></AuthorizationRules></QueueDescription>`,
		`<RuleDescription><Filter type="CorrelationFilter"><To>x</To><Properties><KeyValueOfstringanyType><Key>k</Key>` +
			`<Value type="x:dateTime">2030-01-01</Value></KeyValueOfstringanyType></Properties></Filter>` +
			`<Action type="SqlRuleAction"><SqlExpression>SET a = 1</SqlExpression></Action></RuleDescription>`,
	} {
		body := "<entry><content>" + content + "</content></entry>"
		if _, valid := rewrite(body); !valid {
			f.Fatalf("the seed is not valid: %s", body)
		}
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		if first, valid := rewrite(body); valid {
			if second, valid := rewrite(first); !valid || second != first {
				t.Fatalf("%s\ncame back as\n%s", first, second)
			}
		}
	})
}

// A token is checked for the whole path, so the entity must lie along it.
func FuzzResource(f *testing.F) {
	f.Add("/a/b/subscriptions/s/RULES/r/")
	f.Add("/$Resources/AuthorizationRules/k")
	f.Fuzz(func(t *testing.T, path string) {
		r, err := parseResource(path)
		if err == nil && entity.CheckPath(r.entity) == nil && !entity.Covers(entity.Fold(r.entity), entity.Fold(entity.PathOf(r.path))) {
			t.Fatalf("read as %+v", r)
		}
	})
}
