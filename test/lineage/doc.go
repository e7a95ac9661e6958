// Package lineage tests dev, clones and rehearsals beside a running main, on real engines.
package lineage
