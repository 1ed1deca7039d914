"""What a tensor's type is written with: sizes, tapes and type variables."""
