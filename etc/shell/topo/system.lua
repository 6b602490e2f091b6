-- Files, directories and the broker, with what plain Lua lacks taken from Flux's own dependencies.

local system = {}

-- A C module, or nil. The shell works in the job's directory, which require would search first.
function system.native(name)
    local path, cpath = package.path, package.cpath
    package.path, package.cpath = "", (";" .. cpath):gsub(";[^/;][^;]*", "")
    local ok, module = pcall(require, name)
    package.path, package.cpath = path, cpath
    return ok and module or nil
end

-- The text of a file, or nil if it is absent or closed to us. Reads no more than `count` bytes.
function system.read(path, count)
    local file = io.open(path, "rb")
    if not file then
        return nil
    end
    if count then
        file:setvbuf("no")
    end
    local text = file:read(count or "*a")
    file:close()
    return text
end

-- The first word of a file; "" if there is none.
function system.word(path)
    return (system.read(path) or ""):match("%S+") or ""
end

local dirent, unistd

-- The names in a directory, in no order. Empty if it is absent.
function system.list(path)
    if dirent == nil then
        dirent = system.native("posix.dirent") or false
    end
    local names = {}
    if dirent then
        local ok, found = pcall(dirent.dir, path)
        names = ok and found or names
        for i = #names, 1, -1 do
            if names[i] == "." or names[i] == ".." then
                names[i] = names[#names]
                names[#names] = nil
            end
        end
    else
        local ls = assert(io.popen("ls -- '" .. path:gsub("'", "'\\''") .. "/' 2>/dev/null"))
        for name in ls:lines() do
            names[#names + 1] = name
        end
        ls:close()
    end
    return names
end

-- The N of each entry of a directory that is called `prefix`N, ascending.
function system.numbered(path, prefix)
    local numbers = {}
    for _, name in ipairs(system.list(path)) do
        local digits = name:match("^" .. prefix .. "(%d+)$")
        numbers[#numbers + 1] = digits and #digits < 10 and tonumber(digits) or nil
    end
    table.sort(numbers)
    return numbers
end

local ENOENT = 2

-- Whether this process may use a device node, and if not, whether that is because it is missing.
-- access(2) obeys a device cgroup too, and unlike an open it does not wake the GPU.
function system.can_open(path)
    if unistd == nil then
        unistd = system.native("posix.unistd") or false
    end
    local opened, _, errno = (unistd and unistd.access or io.open)(path, unistd and "rw" or "r+")
    if io.type(opened) then
        opened:close()
    end
    return opened ~= nil, not opened and errno == ENOENT
end

-- Why this process cannot use a device node, or nil.
function system.obstacle(root, node)
    local open, missing = system.can_open(root .. node)
    return not open and node .. (missing and " is missing" or " cannot be opened") or nil
end

local broker

-- A connection of our own, since the shell does not lend Lua its handle. Nil if there is none.
function system.broker()
    if broker == nil then
        local flux = system.native("flux")
        broker = flux and flux.new() or false
    end
    return broker or nil
end

return system
