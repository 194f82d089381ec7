package table

import (
	"testing"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// A spreadsheet saves an empty cell of a single column as a blank line. Skipping it would shift every later row.
func TestABlankLineInASingleColumnIsAnEmptyCell(t *testing.T) {
	for _, content := range []string{"1\n\n3\n", "1\r\n\r\n3\r\n", "weight\n\n3\n"} {
		_, err := load(t, "t.csv", content, schema.Float32)
		wantError(t, err, "line 2 has only empty cells")
	}
	table, err := load(t, "t.csv", "\n# weights\n\n1\n3\n\n\n", schema.Float32)
	wantCells[float32](t, table, err, 1, 1, 3)
}
