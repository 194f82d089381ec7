package model

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
)

// headBytes is how much of a file's start is enough to tell its format.
const headBytes = 512

// foreignFormat is a way to save a model that only Python can load.
type foreignFormat struct {
	what, export string
	extensions   []string
	begins       func(head []byte) bool
}

const (
	exportTorch   = `torch.onnx.export(model.eval(), (example,), "model.onnx")`
	exportKeras   = `keras.saving.load_model(FILE).export("model.onnx", format="onnx")`
	exportPickled = `open("model.onnx", "wb").write(skl2onnx.to_onnx(model, X[:1].astype("float32")).SerializeToString()) for scikit-learn, ` +
		`model.save_model("model.json") for XGBoost, model.booster_.save_model("model.txt") for LightGBM, or ` + exportTorch + " for PyTorch"
	zipMagic = "PK\x03\x04"
)

// foreignFormats is in the order in which their first bytes are tried.
var foreignFormats = []foreignFormat{
	{"a Keras model", exportKeras, []string{".h5", ".hdf5", ".keras"}, func(head []byte) bool {
		return begins(head, "\x89HDF\r\n") || begins(head, zipMagic) && bytes.Contains(head, []byte("metadata.json"))
	}},
	{"a PyTorch file", exportTorch, []string{".pt", ".pth", ".pt2", ".ckpt"}, func(head []byte) bool {
		return begins(head, zipMagic) && (bytes.Contains(head, []byte("/data")) || bytes.Contains(head, []byte(".pkl"))) || begins(head, "\x80\x02\x8a\x0a\x6c\xfc")
	}},
	{"a pickle", exportPickled, []string{".pkl", ".pickle", ".joblib", ".sav"}, func(head []byte) bool {
		return begins(head, "\x80\x02", "\x80\x03", "\x80\x04", "\x80\x05", "ccopy_reg\n") ||
			begins(head, "\x78\x01", "\x78\x5e", "\x78\x9c", "\x78\xda") // joblib compresses with zlib
	}},
	{"a safetensors file, which has weights but no graph", exportTorch, []string{".safetensors"}, func(head []byte) bool {
		return len(head) > 10 && begins(head[4:], "\x00\x00\x00\x00{\"")
	}},
	{"in XGBoost's old binary format", `xgboost.Booster(model_file=FILE).save_model("model.json"), in an XGBoost before 3.1`, []string{".model", ".bst", ".xgb", ".deprecated"}, func(head []byte) bool {
		return begins(head, "binf") || bytes.Contains(head, []byte("\x06\x00\x00\x00\x00\x00\x00\x00gbtree")) && !begins(head, "{")
	}},
}

func begins(head []byte, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) })
}

func foreignByName(ext string) *foreignFormat {
	if i := slices.IndexFunc(foreignFormats, func(f foreignFormat) bool { return slices.Contains(f.extensions, ext) }); i >= 0 {
		return &foreignFormats[i]
	}
	return nil
}

// refuseForeign says what to do with a file whose first bytes, or else whose name, show that no reader takes it.
func refuseForeign(head []byte, ext string) error {
	format := foreignByName(ext)
	switch i := slices.IndexFunc(foreignFormats, func(f foreignFormat) bool { return f.begins(head) }); {
	case begins(head, "version https://git-lfs."):
		return errors.New("it is a Git LFS pointer, not the model itself; fetch that with git lfs pull")
	case i >= 0:
		format = &foreignFormats[i]
	case begins(head, "{\"") && ext != ".json":
		return errors.New("it holds JSON; if XGBoost saved it, end its name in .json")
	case begins(head, "{L") && ext != ".ubj":
		return errors.New("it holds UBJSON; if XGBoost saved it, end its name in .ubj")
	case begins(head, "tree\n", "tree\r") && ext != ".txt":
		return errors.New("it is a LightGBM model; end its name in .txt")
	case format == nil:
		return nil
	}
	return fmt.Errorf("it is %s, and cannot run without Python; export it with %s", format.what, format.export)
}
