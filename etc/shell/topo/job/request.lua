-- What the user asked for: `exclusive` nodes, the `cores` and `gpus` of each slot, our attributes,
-- a `report`, and whether the job `is_instance` of Flux.

local import = ...

local function is_on(value)
    return value ~= nil and value ~= false and value ~= 0 and value ~= "off" and value ~= "no"
end

local jobspec = import("job/shell").info().jobspec
local system, command = jobspec.attributes.system, jobspec.tasks[1].command or {}
local attributes = type(system.topo) == "table" and system.topo or {}

local request = {
    cores = 1, queue = system.queue, policy = attributes.policy, share = is_on(attributes.share),
    report = is_on(import("settings/file").option("report")),
    is_instance = tostring(command[1]):find("flux$") and (command[2] == "broker" or command[2] == "start"),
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
