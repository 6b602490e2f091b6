-- The variables that show a process certain GPUs, and no others, under every runtime.

local import = ...
local NONE = import("environment").NONE

local VARIABLES = {amd = "ROCR_VISIBLE_DEVICES", nvidia = "CUDA_VISIBLE_DEVICES", intel = "ZE_AFFINITY_MASK"}

local masks = {VARIABLES = VARIABLES}

-- `found` has every unit of the node, and `gpus` those of the class to show. One that the node
-- lacks is left out, so that nothing takes its place.
function masks.of(found, gpus)
    local lists, by_name = {}, {}
    for _, unit in ipairs(found) do
        lists[unit.vendor], by_name[unit.name] = {}, unit
    end
    local hierarchy = shell.getenv("ZE_FLAT_DEVICE_HIERARCHY")
    for _, gpu in ipairs(gpus) do
        local unit = by_name[gpu.name]
        by_name[gpu.name] = nil -- Two shares of one GPU: a runtime stops at a repeated entry.
        if unit and unit.mask then
            table.insert(lists[unit.vendor], hierarchy == "COMPOSITE" and unit.composite or unit.mask)
        end
    end
    -- No mask is set for a vendor that the node lacks: some frameworks stop when they meet one.
    local values = {CUDA_VISIBLE_DEVICES = NONE.CUDA_VISIBLE_DEVICES}
    for vendor, list in pairs(lists) do
        values[VARIABLES[vendor]] = list[1] and table.concat(list, ",") or NONE[VARIABLES[vendor]]
    end
    if lists.nvidia then
        values.CUDA_DEVICE_ORDER = "PCI_BUS_ID"
    end
    if lists.amd and lists.amd[1] then
        -- HIP filters what ROCr has left, by CUDA's variable unless its own is set.
        local all = {}
        for i = 1, #lists.amd do
            all[i] = i - 1
        end
        values[lists.nvidia and "HIP_VISIBLE_DEVICES" or "CUDA_VISIBLE_DEVICES"] = table.concat(all, ",")
    end
    if lists.intel then
        values.ZE_ENABLE_PCI_ID_DEVICE_ORDER = "1"
        -- Assumed units have only their flat names.
        local is_named = hierarchy == "COMBINED" or hierarchy == "COMPOSITE" and found[1].pci
        values.ZE_FLAT_DEVICE_HIERARCHY = is_named and hierarchy or "FLAT"
    end
    return values
end

return masks
