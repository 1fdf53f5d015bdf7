package connlimit

import "container/list"

// A pool holds a limited number of connections, by address and in order of arrival.
type pool struct {
	limit, size int
	arrivals    uint64
	byAddress   map[string]*list.List
}

func newPool(limit int) pool { return pool{limit: limit, byAddress: map[string]*list.List{}} }

// add takes c in, and returns the connection that has to make room for it, if any.
func (p *pool) add(c *Conn) (evicted *Conn) {
	if p.byAddress[c.address] == nil {
		p.byAddress[c.address] = list.New()
	}
	p.size++
	p.arrivals++
	c.pool, c.place, c.order = p, p.byAddress[c.address].PushBack(c), p.arrivals
	if p.size <= p.limit {
		return nil
	}
	most := 0
	for _, conns := range p.byAddress {
		oldest := conns.Front().Value.(*Conn)
		if conns.Len() > most || (conns.Len() == most && oldest.order < evicted.order) {
			evicted, most = oldest, conns.Len()
		}
	}
	p.remove(evicted)
	return evicted
}

func (p *pool) remove(c *Conn) {
	conns := p.byAddress[c.address]
	conns.Remove(c.place)
	if conns.Len() == 0 {
		delete(p.byAddress, c.address)
	}
	p.size--
	c.pool, c.place = nil, nil
}
