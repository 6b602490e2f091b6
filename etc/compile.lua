-- Compile the job-shell plugin's modules for one broker: lua compile.lua FOLDER CACHE RANK NAME...
-- etc/shell/topo.lua reads them. Each starts with its path and source, so a stale one is never used.

local folder, cache, rank = arg[1], arg[2], arg[3]

for i = 4, #arg do
    local path = folder .. "/" .. arg[i] .. ".lua"
    local source = assert(io.open(path, "rb")):read("*a")
    local saved_as = cache .. "/" .. arg[i]:gsub("/", "-")
    -- The brokers of a test instance share one directory.
    local file = assert(io.open(saved_as .. "." .. rank, "wb"))
    assert(file:write(path, "\0", source, "\0", string.dump(assert(loadfile(path)))))
    assert(file:close())
    assert(os.rename(saved_as .. "." .. rank, saved_as))
end
