package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"testing"
)

// booster is an XGBoost model for two classes, as far as a test needs to change and evaluate one.
type booster struct {
	Version []int `json:"version"`
	Learner struct {
		Features  []string          `json:"feature_names"`
		Params    map[string]string `json:"learner_model_param"`
		Objective json.RawMessage   `json:"objective"`
		Booster   struct {
			Name  string `json:"name"`
			Model struct {
				Params  map[string]string `json:"gbtree_model_param"`
				Classes []int             `json:"tree_info"`
				Trees   []boosterTree     `json:"trees"`
			} `json:"model"`
		} `json:"gradient_booster"`
	} `json:"learner"`
}

type boosterTree struct {
	Params      map[string]string `json:"tree_param"`
	Left        []int             `json:"left_children"`
	Right       []int             `json:"right_children"`
	DefaultLeft []int             `json:"default_left"`
	Features    []int             `json:"split_indices"`
	SplitTypes  []int             `json:"split_type"`
	Values      []float32         `json:"split_conditions"` // a split's threshold, or a leaf's value
}

func readBooster(t *testing.T, path string) (b booster) {
	must(t, json.Unmarshal([]byte(readText(t, path)), &b))
	return b
}

func (b booster) save(t *testing.T, path string) {
	text, err := json.Marshal(b)
	must(t, err)
	saveText(t, path, string(text))
}

// variant stands for the model as trained again: it has another base score, and mostly another number of trees.
func (b booster) variant(n int) booster {
	model := &b.Learner.Booster.Model
	trees := len(model.Trees) - n%5
	model.Trees, model.Classes = model.Trees[:trees], model.Classes[:trees]
	model.Params, b.Learner.Params = maps.Clone(model.Params), maps.Clone(b.Learner.Params)
	model.Params["num_trees"], b.Learner.Params["base_score"] = strconv.Itoa(trees), fmt.Sprintf("[%g]", 0.05+float64(n)/100)
	return b
}

func logit(p float64) float64 { return math.Log(p / (1 - p)) }

// margin returns the logit of the prediction.
func (b booster) margin(features ...float64) float64 {
	base, _ := strconv.ParseFloat(strings.Trim(b.Learner.Params["base_score"], "[]"), 64)
	sum := logit(base)
	for _, tree := range b.Learner.Booster.Model.Trees {
		node := 0
		for tree.Left[node] >= 0 {
			if x := features[tree.Features[node]]; float32(x) < tree.Values[node] || math.IsNaN(x) && tree.DefaultLeft[node] == 1 {
				node = tree.Left[node]
			} else {
				node = tree.Right[node]
			}
		}
		sum += float64(tree.Values[node])
	}
	return sum
}
