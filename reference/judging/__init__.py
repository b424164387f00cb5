"""What a program should give, within what bound, and whether it did. docs/judging.md explains each rule."""
