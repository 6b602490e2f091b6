-- Flux's own cpu-affinity option, through which tasks are bound to cores: Lua cannot do it.

local import = ...

local affinity = {}
local unsimulated

-- The option's mode ("" if the user named none), and the flags before it.
function affinity.mode()
    local option = unsimulated or shell.options["cpu-affinity"]
    local mode, flags = type(option) == "string" and option or "", ""
    while true do
        local flag, rest = mode:match("^(verbose),?(.*)")
        if not flag then
            flag, rest = mode:match("^(dry%-run),?(.*)")
        end
        if not flag then
            return mode, flags
        end
        mode, flags = rest, flags .. flag .. ","
    end
end

function affinity.set(mode)
    shell.options["cpu-affinity"] = select(2, affinity.mode()) .. mode
end

function affinity.is_dry_run()
    return unsimulated or select(2, affinity.mode()):find("dry")
end

-- Binds this process, which is about to become a task, where Flux's option cannot.
function affinity.rebind(cpus)
    os.execute("taskset -pc " .. cpus .. " $PPID >/dev/null")
end

-- The sandbox's host lacks the captured node's CPUs. Flux's dry run reports a binding instead.
function affinity.simulate()
    local mode, flags = affinity.mode()
    unsimulated = flags .. mode
    local is_asked = mode ~= "off" and unsimulated ~= ""
    shell.options["cpu-affinity"] = is_asked and "dry-run," .. mode or "off"
end

-- Flux caches a shell's tasks and resources when they are first read, for its own plugins too. So
-- they must not be read before shell.init if a taskmap or an uneven -N and -n may yet change them.
function affinity.layout_is_final()
    local info, taskmap = import("job/shell").info(), shell.options.taskmap
    local top = info.jobspec.resources[1]
    local may_be_trimmed = top.type == "node" and not top.exclusive and info.jobspec.tasks[1].count.total
        and not shell.options["per-resource"]
    return info.size == 1 or not may_be_trimmed and (not taskmap or taskmap.scheme == "block")
end

-- The cores of each task under "per-task", as hwloc_distrib deals equal cores.
function affinity.per_task(cores, ntasks)
    local tasks = {}
    for i, core in ipairs(cores) do
        local last = math.ceil(i * ntasks / #cores)
        for t = math.min(math.ceil((i - 1) * ntasks / #cores) + 1, last), last do
            tasks[t] = tasks[t] or {}
            table.insert(tasks[t], core)
        end
    end
    return tasks
end

return affinity
