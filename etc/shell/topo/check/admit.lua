-- Decide whether a job may start on this node. warnings.lua loads only if there is a problem.

local import = ...

-- Sets the job's verdict, and returns the node's units: its GPUs and their partitions.
local function verify(job, view)
    local compare = import("check/compare")
    local found, doubt = import("check/devices").read(job.root, compare.parts(view.class.gpus))
    local mismatches = found and compare.mismatches(view.class, found, view.gpu_ids) or {}
    local passes = found and not (mismatches[1] or view.unknown_ids[1])
    doubt = not found and doubt -- A doubt about another job's GPU does not matter.
    for _, gpu in ipairs(view.gpus) do
        local unit = found and found[gpu.place] or {}
        doubt = doubt or unit.doubt
        passes = passes and not (unit.closed or doubt)
    end
    if job.gpus[1] and passes then
        job.verdict = "pass"
    elseif job.gpus[1] then
        import("check/warnings").judge(view, found, mismatches, doubt)
    end
    return found or import("check/warnings").assumed_units(view.class)
end

return function(job)
    job.verdict = not job.gpus[1] and "no-gpu" or nil
    if shell.getenv(import("bind/environment").GRANT) then
        import("bind/stock").forget_inherited()
    end
    local view, reason = import("job/grant").of(job)
    if not view then
        if job.gpus[1] then
            import("check/warnings").say("the GPUs are unchecked: " .. reason)
        end
        return import("bind/stock").leave_to_flux(job, reason)
    end
    local binding, found = import("bind/tasks"), nil
    job.addresses = binding.addresses(view.gpus)
    if job.gpus[1] or tostring(shell.options["gpu-affinity"]):find("^map:") then
        found = verify(job, view)
    end
    -- Skip these in a child instance with its parent's label: it has no lanes, and its own job has
    -- already accepted any shares.
    if not view.inherited then
        for _, gpu in ipairs(view.gpus) do
            -- A job that holds every share of a GPU shares it with no other job.
            if gpu.shared and #view.gpu_ids[gpu] < #gpu.ids and not import("job/request").share then
                import("check/warnings").refuse_share(view, gpu)
                break
            end
        end
        if view.gpus[1] and view.class.lanes ~= "none" and not import("job/grant").in_one_domain(view) then
            import("check/alignment")(job, view)
        end
    end
    binding.bind(job, view, found)
end
