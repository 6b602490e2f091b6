-- What the user asked for: `exclusive` nodes, any `gpus`, how many `cores` for each slot, and the
-- options under `-o topo`.

local import = ...

-- Flux gives `-o topo.x` the value 1.
local function is_on(value)
    return value ~= nil and value ~= false and value ~= 0 and value ~= "off" and value ~= "no"
end

local options = shell.options.topo
options = type(options) == "table" and options or {}

local request = {
    cores = 1, verify = options.verify, policy = options.policy,
    share = is_on(options.share), nic = is_on(options.nic), report = is_on(options.report),
}

local function visit(resources)
    for _, resource in ipairs(resources or {}) do
        request.exclusive = request.exclusive or resource.type == "node" and resource.exclusive
        request.gpus = request.gpus or resource.type == "gpu"
        if resource.type == "core" and type(resource.count) == "number" then
            request.cores = resource.count
        end
        visit(resource.with)
    end
end

visit(import("job").info().jobspec.resources)
return request
