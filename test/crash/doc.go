// Package crash cuts Holdfast's commands short on a real engine, and checks that
// the next command needs no repair and finds the data.
//
// The moments at which it does so come from a clean run: each step that
// --verbose names, and each engine call that changes the app. The product has
// no switch for this. With the flag -thorough, every fault meets every moment and every
// next command.
package crash
