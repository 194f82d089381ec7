package onnx

// mlOperators is the domain ai.onnx.ml.
var mlOperators = map[string]operator{}
