package catalog

import (
	"sync"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model"
	"github.com/ringbus/ringbus/ringkernel/stock"
)

func init() {
	registerStock("ewma", lang.Stateful((*stock.EWMA).OnValue))
	registerStock("gaussian", lang.Stateful((*stock.Gaussian).OnValue))
	registerStock("threshold", lang.Stateful((*stock.Threshold).OnValue))
	registerStock("candle", lang.Stateful((*stock.Candle).OnTrade), lang.Tick((*stock.Candle).Tick))
	registerStock("session", lang.Stateful((*stock.Session).OnValue), lang.Tick((*stock.Session).Tick))
	registerStock("trailing", lang.Stateful((*stock.Trailing).OnValue))
	registerStock("top", lang.Stateful((*stock.Top).OnItem), lang.Tick((*stock.Top).Tick))
	registerStock("rekey", lang.Stateless((*stock.Rekey).OnValue))
	registerStock("option", lang.Stateless((*stock.Option).OnOption))
	registerStock("spectrum", lang.Stateless((*stock.Spectrum).OnSamples))
	registerTemplate("nearest", model.NearestSignature)
	registerTemplate("search", model.SearchSignature)
	registry.kernels["window"] = entry{loadStock("window", "hopping.go", lang.Stateful((*stock.Hopping).OnValue), lang.Tick((*stock.Hopping).Tick)), true}
}

// replaceable lists the stock kernels that a user's kernel of the same name replaces.
// Earlier releases did not have them, so programs may have registered those names.
var replaceable = []string{"candle", "rekey", "search", "session", "top", "trailing"}

var tumblingWindow = loadStock("window", "window.go", lang.Stateful((*stock.Window).OnValue), lang.Tick((*stock.Window).Tick))

// TumblingWindow returns the stock kernel window as it runs with no size. It gives the same results from a hundredth of the state.
func TumblingWindow() (*lang.Kernel, error) { return tumblingWindow() }

// IsStock reports whether a name selects a stock kernel.
func IsStock(name string) bool {
	registry.Lock()
	defer registry.Unlock()
	return registry.kernels[name].stock
}

// registerStock registers the kernel in the stock file of the same name.
func registerStock(name string, handlers ...lang.Method) {
	registry.kernels[name] = entry{loadStock(name, name+".go", handlers...), true}
}

// registerTemplate registers a stock kernel whose program is made from the table that a pipeline gives it.
func registerTemplate(name string, signature func() lang.Signature) {
	registry.kernels[name] = entry{sync.OnceValues(func() (*lang.Kernel, error) { return lang.ModelTemplate(signature()), nil }), true}
}

// IsTemplate reports whether k only describes a stock kernel, whose program a pipeline's table decides.
func IsTemplate(k *lang.Kernel) bool { return k.File == nil }

func loadStock(name, file string, handlers ...lang.Method) func() (*lang.Kernel, error) {
	return sync.OnceValues(func() (*lang.Kernel, error) {
		src, err := stock.Sources.ReadFile(file)
		if err != nil {
			return nil, err
		}
		return lang.Compile(name, "stock/"+file, src, handlers...)
	})
}
