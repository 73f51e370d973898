package store

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"
)

// Union reads several stores as one. No two objects have one key unless they are the same, so any copy will do.
type Union []Store

// List fails if any store does: what that holds is unknown.
func (u Union) List(ctx context.Context, dir string) ([]Entry, error) {
	listed := make([][]Entry, len(u))
	var group errgroup.Group
	for i, s := range u {
		group.Go(func() (err error) {
			listed[i], err = s.List(ctx, dir)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	all := slices.Concat(listed...)
	slices.SortStableFunc(all, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	return slices.CompactFunc(all, func(a, b Entry) bool { return a.Name == b.Name }), nil
}

// Get gives ErrNotFound only if every store does.
func (u Union) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	var failure, absence error
	for _, s := range u {
		object, err := s.Get(ctx, key)
		if err == nil {
			return object, nil
		} else if errors.Is(err, ErrNotFound) {
			absence = err
		} else {
			failure = cmp.Or(failure, err)
		}
	}
	return nil, cmp.Or(failure, absence)
}

// Put fails.
func (Union) Put(context.Context, string, io.Reader) error { return ErrReadOnly }

// Delete fails.
func (Union) Delete(context.Context, string) error { return ErrReadOnly }
