"""What a program should give, within what bound, and whether it did. docs/lookup/judging.md explains each rule."""
