// Package corpus runs published Compose projects, unedited, on real engines.
//
// The projects belong to others and are not in this repository. The tests are
// built with the tag "corpus", and HOLDFAST_CORPUS names a folder that has one
// folder for each project, and mounts.tsv with a label for each of their mounts.
package corpus
