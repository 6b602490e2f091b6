-- A made-up vendor. Its driver gives each GPU's runtime index in sysfs.

local vendor = {id = "ac3e", masks = {"ACME_VISIBLE_DEVICES"}, none = "none"}

local import = ...

function vendor.read(_, cards)
    for _, card in ipairs(cards) do
        local number = tonumber(import("system").word(card.folder .. "/acme_number"))
        card.mode, card.units, card.orphan = "", {{mask = number}}, not number
    end
end

function vendor.mask(values, units)
    local numbers = {}
    for i, unit in ipairs(units) do
        numbers[i] = unit.mask
    end
    values.ACME_VISIBLE_DEVICES = numbers[1] and table.concat(numbers, ",") or vendor.none
end

return vendor
