package remote

import "io"

// PartSize is the least that S3 takes, and a multiple of the 256 KiB that Google asks for.
const PartSize = 5 << 20

// Parts cuts a stream into parts, of which it holds one at a time.
type Parts struct {
	From   io.Reader
	buffer []byte
}

// Next returns a part that is valid until the next call. The last is shorter than PartSize, and may be empty.
func (p *Parts) Next() (part []byte, last bool, err error) {
	if p.buffer == nil {
		// The buffer grows with the first part, so a small object takes a small one.
		p.buffer, err = io.ReadAll(io.LimitReader(p.From, PartSize))
		return p.buffer, len(p.buffer) < PartSize, err
	}
	// io.ReadFull would not tell the end from a stream that fails with io.ErrUnexpectedEOF.
	var size int
	for size < PartSize && err == nil {
		var n int
		n, err = p.From.Read(p.buffer[size:])
		size += n
	}
	if err == io.EOF {
		err = nil
	}
	return p.buffer[:size], size < PartSize, err
}
