package boltfile

// Unread returns the span without what has been read of it, so that keeping it does not keep its page in memory.
func (s Span) Unread() Span { return Span{file: s.file, offset: s.offset, size: s.size} }
