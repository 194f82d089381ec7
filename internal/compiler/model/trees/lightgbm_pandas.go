package trees

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// columns returns the categories that need codes, by feature.
//
// LightGBM lists the categories of a data frame's category columns in order, but not which columns those were. By default they
// are its categorical features, along with any ordered columns, which it splits as numbers. Each feature's range in training
// narrows that down, and a model for which more than one answer remains is refused.
func (f *lightgbmFile) columns(count int) map[int]categories {
	lists := readPandas(f.pandas)
	if !slices.ContainsFunc(lists, categories.needCodes) {
		return nil
	}
	var all, categorical []featureRange
	declared, numeric := map[string]bool{}, map[float64]bool{}
	for _, feature := range strings.SplitN(f.categorical, ",", count) {
		declared[feature] = true
	}
	for feature, info := range f.header.words("feature_infos", count) {
		r := featureRange{feature, highestCode(info)}
		if all = append(all, r); declared[strconv.Itoa(feature)] || info != "none" && info[0] != '[' {
			categorical = append(categorical, r)
		} else {
			numeric[r.highestCode] = true
		}
	}
	earliest, latest := matches(lists, categorical)
	doubtful := earliest == nil
	for i, feature := range earliest { // a numeric feature may suit a list better
		last := lists[i].lastCode()
		doubtful = doubtful || lists[i].needCodes() && all[feature].highestCode != last && numeric[last]
	}
	if doubtful {
		earliest, latest = matches(lists, all)
	}
	columns := map[int]categories{}
	for i, c := range lists {
		if !c.needCodes() {
			continue
		}
		if earliest == nil || earliest[i] != latest[i] {
			program.Failf("it was trained on pandas categories that differ from their codes, and does not say which feature has list %d of its pandas_categorical; %s", i+1, trainOnCodes)
		}
		columns[earliest[i]] = c
	}
	return columns
}

func (c categories) lastCode() float64 { return float64(max(len(c.numbers)+len(c.texts)-1, 0)) }

type featureRange struct {
	feature     int
	highestCode float64
}

// highestCode takes a word of feature_infos: "none", a range such as "[0:7]", or categories such as "-1:2:0:1".
// It returns infinity for a feature whose values were no codes.
func highestCode(info string) (highest float64) {
	if info == "none" {
		return 0
	}
	for word := range strings.SplitSeq(strings.Trim(info, "[]"), ":") {
		x := parseNumber("feature_infos", word)
		if x != math.Floor(x) || x < 0 && info[0] == '[' {
			return math.Inf(1)
		}
		highest = max(highest, x)
	}
	return highest
}

// matches returns the first and the last feature that each list can belong to, or nil if they cannot all have one.
func matches(lists []categories, features []featureRange) (earliest, latest []int) {
	match := func(at, step int) []int {
		found, list := make([]int, len(lists)), min(at, len(lists)-1)
		for ; at >= 0 && at < len(features); at += step {
			if features[at].highestCode > lists[list].lastCode() {
				continue
			}
			if found[list], list = features[at].feature, list+step; list < 0 || list == len(lists) {
				return found
			}
		}
		return nil
	}
	if len(features) < len(lists) {
		return nil, nil
	}
	return match(0, 1), match(len(features)-1, -1)
}

func readPandas(text string) (lists []categories) {
	d := &jsonDecoder{text: text}
	if text == "" || text == "null" {
		return nil
	}
	var count nodeCount
	err := program.Try(func() {
		d.array(func() {
			var c categories
			d.array(func() {
				if count.add(1); d.peek() == '"' {
					c.texts = append(c.texts, d.string())
				} else {
					c.numbers = append(c.numbers, d.number(64))
				}
			})
			lists = append(lists, c)
			whole("the number of lists", float64(len(lists)), 0, maxFeatures)
		})
		d.end()
	})
	if err != nil {
		program.Failf("pandas_categorical: %v", err)
	}
	return lists
}
