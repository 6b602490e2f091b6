-- Each task's nearest NICs, among those of the job's fabric that have a port up.

local import = ...
local system = import("system")

-- The least nearness of a GPU and a NIC below one root port, as in flux_topo/model/nodeclass.py.
local SAME_SWITCH = ("6"):byte()

-- Sets the NIC's `up`, and the `port` of an RDMA device. Asking can cost a call to its firmware.
local function is_up(nic, root)
    if nic.up == nil then
        local folder, port, state = root .. "/sys/class/infiniband/" .. nic.name .. "/ports/", 0
        repeat
            port = port + 1
            state = system.word(folder .. port .. "/state")
        until state == "4:" or state == ""
        nic.port = state ~= "" and port or nil
        if port == 1 and state == "" then
            state = system.word(root .. "/sys/class/net/" .. nic.name .. "/operstate")
        end
        nic.up = state == "4:" or state == "up" or state == "unknown"
    end
    return nic.up
end

-- Those of `nics` that are nearest to a GPU, or else to a domain, and how near they are.
local function nearest(class, nics, nearness, domain)
    local list, best, home = {}, -1, class.domains[domain] or {numa = {}}
    for _, nic in ipairs(nics) do
        local its = class.domains[nic.domain]
        local near = nearness and nearness:byte(nic.place) or its == home and 3
            or its.numa[1] == home.numa[1] and 2 or its.package == home.package and 1 or 0
        if near > best then
            list, best = {}, near
        end
        list[#list + 1] = near == best and nic or nil
    end
    return list, best
end

-- The NICs of each card of the node, by its address. Jobs agree on it, so they spread too.
local function spread(class, nics)
    local groups, by_key, given, load = {}, {}, {}, {}
    for _, gpu in ipairs(class.gpus) do
        if not given[gpu.pci] then
            local list, near = nearest(class, nics, gpu.nearness, gpu.domain)
            local key = near
            for _, nic in ipairs(list) do
                key, load[nic] = key .. nic.pci, 0
            end
            if not by_key[key] then
                by_key[key] = {nics = list, near = near, turn = gpu.place - near * #class.gpus}
                groups[#groups + 1] = by_key[key]
            end
            given[gpu.pci] = {}
            table.insert(by_key[key], given[gpu.pci])
        end
    end
    -- The cards that are nearest to their NICs choose first.
    table.sort(groups, function(a, b) return a.turn < b.turn end)
    for _, cards in ipairs(groups) do
        local each, picks = math.floor(#cards.nics / #cards), {}
        each = cards.near >= SAME_SWITCH and each > 0 and each or 1
        for i = 1, cards.nics[1] and each * #cards or 0 do
            for _, nic in ipairs(cards.nics) do
                picks[i] = picks[i] and load[picks[i]] <= load[nic] and picks[i] or nic
            end
            load[picks[i]] = load[picks[i]] + 1
        end
        table.sort(picks, function(a, b) return a.place < b.place end)
        for i, nic in ipairs(picks) do
            table.insert(cards[math.ceil(i / each)], nic)
        end
    end
    return given
end

-- The NICs of a task's GPUs. Tasks without any take turns by their `number`.
local function nics_of(class, task, number, root)
    root = root or import("job/shell").current().root
    local fabric, list, seen = class.fabric, {}, {}
    if task.gpus[1] then
        fabric.given = fabric.given or spread(class, fabric)
    elseif fabric[1] then
        local near = nearest(class, fabric, nil, class.domain_of[task.cores[1]])
        list[1] = near[(number - 1) % #near + 1]
    end
    for _, gpu in ipairs(task.gpus) do
        for _, nic in ipairs(fabric.given[gpu.pci]) do
            list[#list + 1], seen[nic] = not seen[nic] and nic or nil, true
        end
    end
    for _, nic in ipairs(list) do
        if not is_up(nic, root) then -- Only now is every port read.
            class.fabric = {}
            for _, other in ipairs(fabric) do
                class.fabric[#class.fabric + 1] = is_up(other, root) and other or nil
            end
            return nics_of(class, task, number, root)
        end
    end
    return list
end

return nics_of
