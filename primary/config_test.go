package primary_test

import (
	"strings"
	"testing"
)

func TestABadConfigNamesTheFileLineAndKey(t *testing.T) {
	const far = "Endpoint=sb://bus.example;SharedAccessKeyName=a;SharedAccessKey=hunter2"
	for _, tc := range []struct{ name, config, want string }{
		{"unknown key", "namespace: a\nlisen: x", "twinbus.yaml:2: lisen: unknown key"},
		{"bad namespace", "\nnamespace: a b", `twinbus.yaml:2: namespace: "a b" is not a valid name`},
		{"no port", "listen:\n- 127.0.0.1:0\n- localhost", `twinbus.yaml:3: listen[1]: "localhost" is not a host and port`},
		{"huge port", "ops: 127.0.0.1:70000", `twinbus.yaml:1: ops: "127.0.0.1:70000" is not`},
		{"half of tls", "tls:\n  cert: a.pem", "twinbus.yaml:1: tls.key: this key is required"},
		{"no certificate", "\ntls: {cert: a.pem, key: b.pem}", "twinbus.yaml:2: tls: open a.pem"},
		{"bad right", "keys:\n- name: a\n  key: hunter2\n  rights: [read]", `twinbus.yaml:4: keys[0].rights: "read" is not a right`},
		{"empty key", "keys: [{name: a, key: '', rights: send}]", "twinbus.yaml:1: keys[0].key: this cannot be zero or empty"},
		{"key with a line break", `keys: [{name: a, key: "hunter2\n", rights: send}]`, "twinbus.yaml:1: keys[0]: the secret starts or ends with"},
		{"key twice", "keys:\n- {name: a, key: hunter2, rights: send}\n- {name: A, key: b, rights: send}", "twinbus.yaml:3: keys[1]: two keys are named"},
		{"own partner", "namespace: a\nsecondary-for: [{namespace: A, connection: '" + far + "'}]", "twinbus.yaml:2: secondary-for[0].namespace: "},
		{"bad connection", "secondary-for:\n- namespace: b\n  connection: hunter2", "twinbus.yaml:3: secondary-for[0].connection: the connection string has no Endpoint"},
		{"plain to a far partner", "secondary-for: [{namespace: b, connection: '" + far + ";UseDevelopmentEmulator=true'}]", "twinbus.yaml:1: secondary-for[0].connection: UseDevelopmentEmulator turns TLS off"},
		{"no transfer queues", "transfer-queues: {count: -1}", "twinbus.yaml:1: transfer-queues.count: -1 is not between"},
		{"no entities file", "\nentities: none.yaml", "twinbus.yaml:2: entities: open none.yaml"},
		{"long lock", "entities:\n  queues:\n  - name: q\n    lock-duration: 6m", `twinbus.yaml:4: entities.queues[0].lock-duration: queue "q": LockDuration is PT6M`},
		{"name twice", "entities:\n  queues: [q]\n  topics: [Q]", `twinbus.yaml:3: entities.topics[0]: "Q" is also declared`},
		{"no target", "entities:\n  queues:\n  - name: q\n    forward-to: r", `twinbus.yaml:4: entities.queues[0].forward-to: there is no queue or topic "r"`},
		{"no filter", "entities: {topics: [{name: t, subscriptions: [{name: s, rules: [{name: r}]}]}]}", "twinbus.yaml:1: entities.topics[0].subscriptions[0].rules[0]: a rule needs"},
		{"bad filter", "entities: {topics: [{name: t, subscriptions: [{name: s, rules: [\n{name: r, sql: a >}]}]}]}", "twinbus.yaml:2: entities.topics[0].subscriptions[0].rules[0]: "},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := newSite(t).refusal(tc.config); !strings.HasPrefix(got, tc.want) || strings.Contains(got, "hunter2") {
				t.Errorf("got %s\nwant %s...", got, tc.want)
			}
		})
	}
}

func TestAnErrorInTheEntitiesFileNamesThatFile(t *testing.T) {
	const emulator = `{"UserConfig": {"Namespaces": [` + "\n"
	for _, tc := range []struct{ file, content, want string }{
		{"e.yaml", "queues:\n- name: q\n  max-delivery-count: 0", "e.yaml:3: queues[0].max-delivery-count: this cannot be zero"},
		{"e.yaml", "queues:\n- name: q\n  forward-to: r", "e.yaml:3: queues[0].forward-to: there is no"},
		{"e.json", `{"Queues": []}`, "e.json:1: UserConfig: this key is required"},
		{"e.json", "{\n\"UserConfig\": {]}", "e.json: not valid JSON: line 2"},
		{"e.json", emulator + `{"Name": "a"}, {"Name": "b"}]}}`, `e.json:1: UserConfig.Namespaces: there are 2, and none is named "twinbus"`},
		{"e.json", emulator + `{"queues": [{"name": "q", "properties": {` + "\n" + `"maxdeliverycount": 0}}]}]}}`, "e.json:3: UserConfig.Namespaces[0].Queues[0].Properties.MaxDeliveryCount: "},
	} {
		s := newSite(t)
		s.write(tc.file, tc.content)
		if got := s.refusal("entities: " + tc.file); !strings.HasPrefix(got, tc.want) {
			t.Errorf("got %s\nwant %s...", got, tc.want)
		}
	}
}
