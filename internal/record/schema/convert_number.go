package schema

// ConvertNumber writes the number at src to dst in another numeric type, as a [Conversion] does, or says why it cannot.
func ConvertNumber(dst []byte, to *Type, src []byte, from *Type) Problem {
	return convertNumber(dst, to, src, from)
}
