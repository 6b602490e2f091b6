-- Save the modules that this shell has compiled, so that the instance's later jobs start sooner.

return function(modules)
    -- The shell runs under the job's limits, and a file over this one would kill it.
    if ((shell.options.rlimit or {}).fsize or -1) >= 0 then
        return
    end
    -- The job and the broker make the name unique: a test instance's brokers share one directory.
    local suffix = "." .. tostring(os.getenv("FLUX_KVS_NAMESPACE")) .. os.getenv("FLUX_URI"):match("[^/]*$")
    for _, module in ipairs(modules) do
        local file = io.open(module.path .. suffix, "wb")
        if not file then
            return
        end
        local is_written = file:write(module.header, string.dump(module.chunk))
        if not (file:close() and is_written and os.rename(module.path .. suffix, module.path)) then
            os.remove(module.path .. suffix)
        end
    end
end
