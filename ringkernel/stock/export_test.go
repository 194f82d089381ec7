package stock

// The kernels' messages, for tests that run them through an executor.
type (
	Value           = ewmaInput
	EWMAOutput      = ewmaOutput
	GaussianOutput  = gaussianOutput
	ThresholdOutput = thresholdOutput
	WindowOutput    = windowOutput
	CandleInput     = candleInput
	CandleOutput    = candleOutput
	SessionOutput   = sessionOutput
	TrailingOutput  = trailingOutput
	RekeyInput      = rekeyInput
	TopInput        = topInput
	TopOutput       = topOutput
	OptionInput     = optionInput
	OptionOutput    = optionOutput
	SpectrumInput   = spectrumInput
	SpectrumOutput  = spectrumOutput
)
