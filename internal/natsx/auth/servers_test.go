package auth

import "testing"

func TestWhichServersAreAContextsOwn(t *testing.T) {
	for _, c := range []struct {
		urls, own string
		want      bool
	}{
		{"A.example", "nats://a.example:4222", true},
		{"localhost:4222/", "nats://127.0.0.1:4222", true},
		{" b:1, a:1,", "nats://ann:secret@a:1,b:1,c:1", true},
		{"tls://a", "nats://a", true},
		{"wss://a:443", "wss://a", true},
		{"nats://a", "tls://a", false},
		{"ws://a:443", "wss://a", false},
		{"wss://a/one", "wss://a/two", false},
		{"a:4223", "a", false},
		{"a,b", "a", false},
		{"a@b", "a", false},
		{"a.example.org", "a.example", false},
		{",", "a", false},
		{"%", "%", false},
	} {
		if got := within(c.urls, c.own); got != c.want {
			t.Errorf("within(%q, %q) is %t", c.urls, c.own, got)
		}
	}
}
