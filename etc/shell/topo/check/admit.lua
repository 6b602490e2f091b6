-- Decide whether a job may start on this node. What only a troubled job needs is in warnings.lua.

local import = ...

-- The node's units.
local function verify(job, view)
    local compare = import("check/compare")
    local found, doubt = import("check/devices").read(job.root, compare.parts(view.class.gpus))
    local mismatches = found and compare.mismatches(view.class, found, view.gpu_ids) or {}
    local is_sound = found and not (mismatches[1] or view.unknown_ids[1])
    doubt = not found and doubt -- Of the doubts about single GPUs, only the job's own count.
    for _, gpu in ipairs(view.gpus) do
        local unit = found and found[gpu.place] or {}
        doubt = doubt or unit.doubt
        is_sound = is_sound and not (unit.closed or doubt)
    end
    if not job.gpus[1] then
        job.verdict = "no-gpu"
    elseif is_sound then
        job.verdict = "pass"
    else
        import("check/warnings").judge(view, found, mismatches, doubt)
    end
    return found or import("check/warnings").assumed_units(view.class)
end

return function(job)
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
    else
        job.verdict = "no-gpu"
    end
    -- A child that has its parent's label has opted in to shares for its jobs, and has no lanes.
    if not view.inherited then
        for _, gpu in ipairs(view.gpus) do
            -- Whoever holds every share has the GPU alone.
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
