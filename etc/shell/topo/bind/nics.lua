-- Each task's nearest NICs.

local import = ...
local distance = import("job/label").distance

local function closest(class, domain)
    local list, least = {}, math.huge
    for _, nic in ipairs(class.nics) do
        local far = distance(class, domain, nic.domain)
        if far < least then
            list, least = {}, far
        end
        list[#list + 1] = far == least and nic or nil
    end
    return list
end

-- A domain's GPUs and NICs pair off in address order, which follows the PCIe switches.
local function beside(class, gpu)
    local place, count, last = 0, 0, nil
    for _, other in ipairs(class.gpus) do
        if other.domain == gpu.domain and other.pci ~= last then
            place, count, last = other.pci == gpu.pci and count or place, count + 1, other.pci
        end
    end
    local list = closest(class, gpu.domain)
    return list[math.floor(place * #list / count) + 1]
end

-- One for each of the task's GPUs. Tasks without any take turns by their `number`.
return function(class, task, number)
    local list, seen = {}, {}
    for _, gpu in ipairs(task.gpus) do
        gpu.nic = gpu.nic or beside(class, gpu)
        if gpu.nic and not seen[gpu.nic] then
            list[#list + 1], seen[gpu.nic] = gpu.nic, true
        end
    end
    if not task.gpus[1] and class.nics[1] then
        local near = closest(class, class.domain_of[task.cores[1]])
        list[1] = near[(number - 1) % #near + 1]
    end
    return list
end
