-- AMD GPUs and their partitions.
-- ROCr counts the KFD nodes that it can open, in the order of their numbers.

local vendor = {
    id = "1002",
    masks = {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"},
    accelerator = true,
    not_gpus = {["1002:515e"] = true}, -- The ES1000, the display of older service processors.
}

local import = ...

local KFD = "/sys/class/kfd/kfd/topology/nodes"
local MODES = {dpx = true, tpx = true, qpx = true, cpx = true}

function vendor.read(root, cards, expected)
    local system = import("system")
    local by_order, nodes, hidden, index = {}, system.numbered(root .. KFD, ""), false, 0
    for _, card in ipairs(cards) do
        by_order[card.order], card.units, card.count = card, {}, 0
    end
    for _, node in ipairs(nodes) do
        local text = "\n" .. (system.read(root .. KFD .. "/" .. node .. "/properties") or "")
        local function fact(name)
            local _, last = text:find("\n" .. name .. " ", 1, true)
            local digits = last and text:match("^%d+", last + 1)
            return digits and #digits <= 10 and tonumber(digits) or nil
        end
        local simds = fact("simd_count")
        hidden = hidden or not simds -- A device cgroup closes the nodes of the GPUs that it denies.
        if simds and simds > 0 then
            local order = (fact("domain") or 0) * 65536 + (fact("location_id") or 0)
            local card = by_order[order] or by_order[order - order % 8]
            local render = "/dev/dri/renderD" .. (fact("drm_render_minor") or 0)
            local open = system.can_open(root .. render)
            if card then -- On a partitioned GPU the function counts the partitions.
                local unit = order - card.order + 1
                card.units[unit] = {mask = open and index or nil, closed = not open and render or nil}
                card.count = math.max(card.count, unit)
            end
            index = index + (open and 1 or 0)
        end
    end
    for _, card in ipairs(cards) do
        local mode = system.word(card.folder .. "/current_compute_partition"):lower()
        card.orphan = nodes[1] and not hidden and card.count == 0
        card.mode = MODES[mode] and mode or card.count > 1 and "partitioned" or ""
        if card.mode ~= "" and (hidden or card.count == 0) then -- Only the mode can be checked.
            card.count = math.max(card.count, expected[card.pci] or 0)
        end
        for i = 1, math.max(card.count, 1) do
            if not nodes[1] then
                card.units[i], index = {mask = index}, index + 1
            end
            card.units[i] = card.units[i] or {closed = "its KFD node"}
        end
    end
    return not nodes[1] and "the amdgpu driver shows no KFD topology" or nil
end

function vendor.mask(values, units)
    local rocr, hip = {}, {}
    for i, unit in ipairs(units) do
        rocr[i], hip[i] = unit.mask, i - 1 -- HIP filters what ROCr has left.
    end
    values.ROCR_VISIBLE_DEVICES = units[1] and table.concat(rocr, ",") or "-1"
    values.HIP_VISIBLE_DEVICES = units[1] and table.concat(hip, ",") or "-1"
    -- Frameworks want CUDA's mask to equal HIP's, unless it is another vendor's on this node.
    values.CUDA_VISIBLE_DEVICES = values.CUDA_VISIBLE_DEVICES or values.HIP_VISIBLE_DEVICES
end

return vendor
