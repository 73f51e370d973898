package etcd

// RuntimeVariables are those that an operator may set in etcd's environment.
var RuntimeVariables = []string{"GODEBUG", "GOGC", "GOMAXPROCS", "GOMEMLIMIT"}

// Environment returns the spec's variables as NAME=value, always in one order.
func (s Spec) Environment() (assignments []string) {
	for _, name := range RuntimeVariables {
		if value, ok := s.Env[name]; ok {
			assignments = append(assignments, name+"="+value)
		}
	}
	return assignments
}
