-- Sourced during shell.init, so that these handlers run after those of every other plugin.
-- Flux can register a plugin only while it is sourcing a file.

local topo = package.loaded["flux-topo"]

plugin.register {
    name = "flux-topo-tasks",
    handlers = {
        {topic = "task.init", fn = topo.guarded(topo.init_task)},
        topo.exec_task and {topic = "task.exec", fn = topo.guarded(topo.exec_task)} or nil,
    },
}
