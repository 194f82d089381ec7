package bus

import "testing"

func TestTheEmbeddedServerSyncsUnlessToldNotTo(t *testing.T) {
	for _, noSync := range []bool{false, true} {
		s, err := Serve("127.0.0.1:0", &ServerOptions{Data: t.TempDir(), NoSync: noSync})
		if err != nil {
			t.Fatal(err)
		}
		if syncs := s.ns.JetStreamConfig().SyncAlways; syncs == noSync {
			t.Errorf("with NoSync %v, the server's sync_always is %v", noSync, syncs)
		}
		s.Close()
	}
}
