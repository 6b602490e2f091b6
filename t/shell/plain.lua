-- Runs the plugin under plain Lua, in the order of the job shell's steps, for one made-up job.
-- usage: lua plain.lua PLUGIN < JOB, where JOB is a Lua table. Prints one tab-separated fact a line.

local job = assert((rawget(_G, "loadstring") or load)("return " .. io.read("*a")))()
local handlers, current = {}, nil

local function emit(...)
    print(table.concat({...}, "\t"))
end

local function accessors(environment)
    return {
        getenv = function(name) return environment()[name] end,
        unsetenv = function(name) environment()[name] = nil end,
        setenv = function(name, value)
            environment()[name] = tostring(value)
            return true
        end,
    }
end

shell = accessors(function() return job.env end)
shell.info, shell.rankinfo, shell.options, shell.rcpath = job.info, job.rankinfo, job.options, "/nowhere"
function shell.log(text) emit("log", text) end
function shell.log_error(text) emit("error", text) end
function shell.die(text)
    emit("die", text)
    os.exit(0)
end
task = accessors(function() return current end)
plugin = {register = function(spec)
    for _, handler in ipairs(spec.handlers) do
        table.insert(handlers, handler)
    end
end}
source_if_exists = dofile

local broker = {
    send = function(_, _, request)
        emit("event", request.ops[1].dirent.data)
        return 1
    end,
    recv = function() return {} end,
    rpc = function() return nil, "No such file or directory" end,
}
package.loaded.flux = {new = function() return broker end}

local function call(topic)
    for _, handler in ipairs(handlers) do
        if handler.topic == topic then
            handler.fn()
        end
    end
end

dofile(arg[1])
emit("cpu-affinity", job.options["cpu-affinity"] or "")
call("shell.init")
for i = 1, job.rankinfo.ntasks do
    current = {}
    for name, value in pairs(job.env) do
        current[name] = value
    end
    task.info = {localid = i - 1, rank = i - 1}
    call("task.init")
    for name, value in pairs(current) do
        emit("env", i - 1, name, value)
    end
end
call("shell.start")
call("shell.exit")
