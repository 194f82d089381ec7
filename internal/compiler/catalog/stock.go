package catalog

import (
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/ringkernel/stock"
)

func init() {
	registerStock("ewma", lang.Stateful((*stock.EWMA).OnValue))
	registerStock("gaussian", lang.Stateful((*stock.Gaussian).OnValue))
	registerStock("threshold", lang.Stateful((*stock.Threshold).OnValue))
	registerStock("window", lang.Stateful((*stock.Window).OnValue), lang.Tick((*stock.Window).Tick))
	registerStock("option", lang.Stateless((*stock.Option).OnOption))
	registerStock("spectrum", lang.Stateless((*stock.Spectrum).OnSamples))
	registerStock("nearest", lang.Stateless((*stock.Nearest).OnVector))
}

// registerStock registers the kernel in the stock file of the same name.
func registerStock(name string, handlers ...lang.Method) {
	err := Register(name, func() (*lang.Kernel, error) {
		src, err := stock.Sources.ReadFile(name + ".go")
		if err != nil {
			return nil, err
		}
		return lang.Compile(name, "stock/"+name+".go", src, handlers...)
	})
	if err != nil {
		panic(err)
	}
}
