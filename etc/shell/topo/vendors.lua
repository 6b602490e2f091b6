-- The GPU vendors, by PCI vendor id. Each file in vendors/ is one: see docs/architecture.md.
-- To save time, this compiles only the table with which a file starts.

local import = ...
local system = import("system")

local folder = debug.getinfo(1, "S").source:match("^@(.*)%.lua$")
local compile = rawget(_G, "loadstring") or load
local vendors = {}

for _, file in ipairs(system.list(folder)) do
    local name = file:match("^(%w+)%.lua$")
    if name then
        local table_text = system.read(folder .. "/" .. file):match("\nlocal vendor = (%b{})")
        local vendor = compile("return " .. table_text)()
        vendor.name, vendors[vendor.id] = name, vendor
    end
end

return vendors
