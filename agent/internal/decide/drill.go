package decide

// Drill is what the agent knows of the last try at a restore.
type Drill struct{}

type drillMemory struct{ status Drill }

func (in *interpreter) drilled(Result) {}

func (in *interpreter) planDrill() {}
