-- The site's topo.toml, unparsed. Most jobs need only to know that it keeps the defaults.

local import = ...
local system = import("system")

-- The path, and the text unless it cannot be read.
local function site_file()
    -- The shell's own environment, which in a system instance no user can set.
    local named = os.getenv("FLUX_TOPO_CONFIG")
    if named and named ~= "" then
        return named, system.read(named)
    end
    local path = shell.rcpath .. "/../topo.toml"
    local text = system.read(path)
    if text then
        return path, text
    end
    return "/etc/flux/topo.toml", system.read("/etc/flux/topo.toml") or ""
end

local CHOICES = {masks = {"all", "hip"}, ["gpu-names"] = {"auto", "index", "uuid"}}

local sitefile, chosen = {}, {}
sitefile.path, sitefile.text = site_file()

local text = "\n" .. (sitefile.text or ""):lower()
text = text:find("\0", 1, true) and text:gsub("%z", "") or text -- UTF-16

-- Whether `word` is in a line that is no comment.
function sitefile.mentions(word)
    local at = text:find(word, 1, true)
    while at do
        if text:sub(math.max(at - 120, 1), at):reverse():match("(.)[\r\n]") ~= "#" then
            return true
        end
        at = text:find(word, at + 1, true)
    end
    return false
end

-- The job's choice for a key of CHOICES, else the site's, else the first.
function sitefile.choice(key)
    if not chosen[key] then
        local choices, may_differ = CHOICES[key], shell.options.topo ~= nil
        for i = 2, #choices do
            may_differ = may_differ or sitefile.mentions(choices[i])
        end
        chosen[key] = may_differ and import("settings/values").one_of(key, choices) or choices[1]
    end
    return chosen[key]
end

return sitefile
