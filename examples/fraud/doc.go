// Package fraud holds the kernels of the fraud example.
package fraud
