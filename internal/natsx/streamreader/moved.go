package streamreader

import "github.com/ringbus/ringbus/internal/natsx/jsapi"

// Query is now [jsapi.Query].
type Query = jsapi.Query

// Stored is now [jsapi.StoredMessage].
type Stored = jsapi.StoredMessage

// LookUp is now [jsapi.GetMessage].
var LookUp = jsapi.GetMessage
