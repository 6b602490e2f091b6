-- NVIDIA GPUs and their MIG instances.
-- CUDA counts by address. Some programs can read only indices, so use those while they are sure.

local vendor = {id = "10de", masks = {"CUDA_VISIBLE_DEVICES"}, modes_without_index = {mig = true}}

local import = ...

local NVIDIA = "/proc/driver/nvidia"

function vendor.read(root, cards)
    local system = import("system")
    local listed = #system.list(root .. NVIDIA .. "/gpus")
    -- CUDA may or may not count a GPU that its driver still lists, and the bus has lost.
    local loaded, sure, any_open = listed > 0, listed == #cards, false
    for _, card in ipairs(cards) do
        local text = system.read(root .. NVIDIA .. "/gpus/" .. card.pci .. "/information")
        -- An excluded GPU keeps its files and its device node, but CUDA does not count it.
        if text and (text:find("GPU Excluded:%s*Yes") or text:find("Blacklisted:%s*Yes")) then
            text = nil
        end
        local minor = text and text:match("Device Minor:%s*(%d+)")
        -- The driver shows question marks for a GPU that it has not started, or could not.
        card.uuid = text and text:match("GPU UUID:%s*(GPU%-[%x-]*[1-9a-fA-F][%x-]*)")
        card.orphan, card.mode, card.units = loaded and not text, "", {}
        card.node = minor and "/dev/nvidia" .. minor
        card.open = minor and system.can_open(root .. card.node)
        local mig = root .. NVIDIA .. "/capabilities/gpu" .. (minor or "") .. "/mig"
        for _, gi in ipairs(system.numbered(mig, "gi")) do
            for _, ci in ipairs(system.numbered(mig .. "/gi" .. gi, "ci")) do
                card.mode = "mig"
                table.insert(card.units, {mask = card.uuid and ("MIG-%s/%d/%d"):format(card.uuid, gi, ci)})
            end
        end
        sure, any_open = sure and card.uuid and card.open and card.mode == "", any_open or card.open
    end
    local index = 0
    for _, card in ipairs(cards) do
        card.units[1] = card.units[1] or {}
        -- With no device node at all, the first CUDA program makes them.
        local usable = not card.orphan and (card.open or not any_open)
        for _, unit in ipairs(card.units) do
            if not usable then
                unit.mask, unit.closed = nil, card.node
            elseif card.mode == "" then
                unit.mask = not sure and card.uuid or index
            elseif not unit.mask then
                unit.closed = "a MIG instance without its GPU's UUID"
            end
        end
        card.units[1].index = usable and index or nil
        index = index + (usable and 1 or 0)
    end
end

function vendor.mask(values, units)
    local names = {}
    for i, unit in ipairs(units) do
        names[i], values.CUDA_DEVICE_ORDER = unit.mask, "PCI_BUS_ID"
    end
    values.CUDA_VISIBLE_DEVICES = names[1] and table.concat(names, ",") or "-1"
end

return vendor
