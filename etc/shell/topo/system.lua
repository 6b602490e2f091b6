-- Read files and directories, and connect to the broker.

local system = {}

-- Returns a C module, or nil. Unlike require, it does not search the job's working directory.
function system.native(name)
    local path, cpath = package.path, package.cpath
    package.path, package.cpath = "", (";" .. cpath):gsub(";[^/;][^;]*", "")
    local ok, module = pcall(require, name)
    package.path, package.cpath = path, cpath
    return ok and module or nil
end

-- Returns the text of a file, or nil if it is absent or closed to us. Reads at most `count` bytes.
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

-- Returns the first word of a file; "" if there is none.
function system.word(path)
    return (system.read(path) or ""):match("%S+") or ""
end

local dirent, unistd

-- Returns the names in a directory, in no order. Empty if it is absent.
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

-- Returns the N of each entry of a directory that is called `prefix`N, ascending.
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

-- Returns why this process cannot use a device node, or nil.
function system.obstacle(root, node)
    local open, missing = system.can_open(root .. node)
    return not open and node .. (missing and " is missing" or " cannot be opened") or nil
end

local broker

-- Returns a new connection, or nil. The shell does not share its own with Lua.
function system.broker()
    if broker == nil then
        local flux = system.native("flux")
        broker = flux and flux.new() or false
    end
    return broker or nil
end

return system
