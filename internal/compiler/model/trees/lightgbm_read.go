package trees

import (
	"errors"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

const saveLightGBM = `save the model with LightGBM's booster.save_model("model.txt")`

// lightgbmFile is a file's sections. The trees stay text until they are compiled.
type lightgbmFile struct {
	header      section
	trees       []string
	categorical string // the parameter categorical_feature
	pandas      string // JSON: the categories of each category column of the data frame
}

func readLightGBM(text string) *lightgbmFile {
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "booster[") {
		program.Failf("it is what XGBoost's dump_model writes, which lacks the objective and the base score; %s", saveXGBoost)
	}
	if first, _, _ := strings.Cut(text, "\n"); strings.TrimSpace(first) != "tree" {
		program.Failf(`it is no LightGBM model, whose first line is "tree"; %s`, saveLightGBM)
	}
	// The categories come last, so a file that has lost its end might load and give other results.
	text, rest, _ := strings.Cut(text, "\nend of trees")
	parameters, rest, complete := strings.Cut(rest, "\nend of parameters")
	_, pandas, hasPandas := strings.Cut(rest, "\npandas_categorical:")
	if rest = strings.TrimSpace(rest); !complete || !hasPandas && rest != "" && !strings.HasSuffix(rest, "end of parser") || hasPandas && pandas == "" {
		program.Failf(`it is cut short: LightGBM ends a model with "end of trees", its parameters and its categories`)
	}
	whole("the number of trees", float64(strings.Count(text, "\nTree=")), 0, maxTrees)
	parts := strings.Split(text, "\nTree=")
	f := &lightgbmFile{header: sectionOf(parts[0]), trees: parts[1:], pandas: pandas}
	_, f.categorical, _ = strings.Cut(parameters, "\n[categorical_feature: ")
	f.categorical, _, _ = strings.Cut(f.categorical, "]")
	if _, listed := f.header["tree_sizes"]; listed {
		f.header.numbers("tree_sizes", len(f.trees))
	}
	return f
}

// section is the header or a tree: lines of the form key=value.
type section map[string]string

const maxSectionLines = 1024

func sectionOf(text string) section {
	s := section{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		if s[key] = value; len(s) > maxSectionLines {
			program.Failf("its header or one of its trees has more than %d lines", maxSectionLines)
		}
	}
	return s
}

func (s section) whole(key string, least, most int) int { return parseWhole(key, s[key], least, most) }

// each calls a function for each word of a line, which must have n. Only a plain space parts them, since a name may hold others.
func (s section) each(key string, n int, use func(word string)) {
	count := 0
	for word := range strings.SplitSeq(s[key], " ") {
		if word == "" {
			continue
		}
		if count++; count <= n {
			use(word)
		}
	}
	if count != n {
		program.Failf("%s has %d values, where %d belong", key, count, n)
	}
}

func (s section) words(key string, n int) (words []string) {
	s.each(key, n, func(word string) { words = append(words, strings.Clone(word)) })
	return words
}

func (s section) numbers(key string, n int) []float64 {
	list := make([]float64, 0, min(n, len(s[key])))
	s.each(key, n, func(word string) { list = append(list, parseNumber(key, word)) })
	return list
}

func parseNumber(what, text string) float64 {
	x, err := strconv.ParseFloat(text, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		program.Failf("%s has %.40q, where a number belongs", what, text)
	}
	return x
}
