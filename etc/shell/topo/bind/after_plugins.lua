-- Sourced during shell.init, so that this handler runs after those of every other plugin.
-- Flux can register a plugin only while it is sourcing a file.

local topo = package.loaded["flux-topo"]

plugin.register {
    name = "flux-topo-tasks",
    handlers = {{topic = "task.init", fn = topo.guarded(topo.start_task)}},
}
