package config

// Proto is the map under a topic's proto.
type Proto struct {
	File    Value[string]
	Message Value[string]
}

func protoSettings(p *Proto) []setting {
	return []setting{
		into("file", &p.File, text),
		into("message", &p.Message, text),
	}
}

func proto(r *reader, key string, n *Node) (p Proto, ok bool) {
	if ok = r.isMap(key, n, "a map such as {file: r.proto, message: pkg.Reading}"); ok {
		r.settings("proto", n.Entries, protoSettings(&p))
	}
	return p, ok
}
