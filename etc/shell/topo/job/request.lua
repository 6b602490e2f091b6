-- What the user asked for: `exclusive` nodes, how many `cores` and any `gpus` for each slot, and our
-- options, which are attributes or under `-o topo`.

local import = ...

-- Flux gives `-o topo.x` the value 1.
local function is_on(value)
    return value ~= nil and value ~= false and value ~= 0 and value ~= "off" and value ~= "no"
end

local function table_of(value)
    return type(value) == "table" and value or {}
end

local jobspec = import("job/shell").info().jobspec
local system = table_of(jobspec.attributes.system)
local options, attributes = table_of(shell.options.topo), table_of(system.topo)

local request = {
    cores = 1, queue = system.queue, policy = attributes.policy, share = is_on(attributes.share),
    verify = options.verify, nic = is_on(options.nic), report = is_on(options.report),
    masks = options.masks, ["gpu-names"] = options["gpu-names"],
}

local function visit(resources)
    for _, resource in ipairs(resources or {}) do
        request.exclusive = request.exclusive or resource.type == "node" and resource.exclusive
        if resource.type == "gpu" then
            request.gpus = type(resource.count) == "number" and resource.count or 1
        end
        if resource.type == "core" and type(resource.count) == "number" then
            request.cores = resource.count
        end
        visit(resource.with)
    end
end

visit(jobspec.resources)
return request
