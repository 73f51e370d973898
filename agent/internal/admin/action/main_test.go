package action

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/provider/providertest"
)

func TestMain(m *testing.M) { providertest.Main(m) }
