-- flux-topo's job-shell plugin: check the GPUs that a job was granted, then bind its tasks to them.
-- See docs/shell.md. Compiling Lua is its largest cost, so modules load only when needed.

if package.loaded["flux-topo"] then -- Both lua.d and FLUX_SHELL_RC_PATH may lead here.
    return
end

local folder = debug.getinfo(1, "S").source:match("^@(.*)%.lua$")
local modules = {}
local load_text = rawget(_G, "loadstring") or load
-- The broker has compiled the modules (etc/compile.lua). Trust only a directory where nobody else
-- can write: one that Flux made with mkdtemp, or a system instance's.
local uri = os.getenv("FLUX_URI") or ""
local rundir = uri:match("^local://(/.*/flux%-%w%w%w%w%w%w)/[^/]+$")
    or uri:match("^local://(.*/run/flux)/local$")

local function compile(name)
    local path = folder .. "/" .. name .. ".lua"
    local file = assert(io.open(path, "rb"))
    local source = file:read("*a")
    file:close()
    local header = path .. "\0" .. source .. "\0"
    local saved = rundir and io.open(rundir .. "/topo-lua/" .. name:gsub("/", "-"), "rb")
    local chunk = saved and saved:read(#header) == header and load_text(saved:read("*a"))
    if saved then
        saved:close()
    end
    return chunk or assert(load_text(source, "@" .. path))
end

local function import(name)
    if not modules[name] then
        modules[name] = compile(name)(import)
    end
    return modules[name]
end

local topo = {folder = folder, import = import}
package.loaded["flux-topo"] = topo

-- The shell fails the job when a handler raises an error. A fault of ours must not.
function topo.guarded(step)
    return function()
        collectgarbage("stop") -- Steps are short, and nearly all that they make is kept.
        local ok, fault = pcall(step)
        collectgarbage("restart")
        if not ok then
            topo.fault = topo.fault or tostring(fault)
            shell.log_error("topo: the plugin failed: " .. tostring(fault))
        end
    end
end

local function places_threads(settings)
    return settings.choice("openmp") or settings.choice("threads-per-core") > 0
end

topo.guarded(function()
    local settings = import("settings/file")
    if settings.gpu_affinity() ~= "on" or places_threads(settings) then
        import("bind/layout").choose_cores()
    end
end)()

topo.guarded(function()
    if os.getenv("FLUX_TOPO_SANDBOX") then
        import("bind/cpu_affinity").simulate()
    end
end)()

-- Whether the job has no GPUs and needs nothing but masks that hide them.
local function is_plain_cpu_job(job)
    local settings = import("settings/file")
    local mode = settings.gpu_affinity()
    return not (job.gpus[1] or mode == "off" or mode:find("^map:") or shell.options.topo
        or places_threads(settings) or settings.choice("nic")
        or shell.getenv(import("bind/environment").OURS))
end

local check = topo.guarded(function()
    local job = import("job/shell").current()
    if not job.label then
        import("bind/stock").leave_to_flux(job, "R has no topology for this node")
    elseif is_plain_cpu_job(job) then
        local environment = import("bind/environment")
        environment.apply(shell, import("bind/masks").none(job.label))
        environment.apply(shell, environment.FACTS, {[environment.GRANT] = "none"})
        job.verdict = "no-gpu"
    else
        import("check/admit")(job)
    end
end)

plugin.register {
    name = "flux-topo",
    handlers = {
        {topic = "shell.init", fn = check},
        -- By now the tasks run, so the record does not hold them up.
        {topic = "shell.start", fn = topo.guarded(function()
            import("check/eventlog").send(import("job/shell").current(), topo.fault)
        end)},
        {topic = "shell.exit", fn = topo.guarded(function() import("check/eventlog").wait() end)},
    },
}
