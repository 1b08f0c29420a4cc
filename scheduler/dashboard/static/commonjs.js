// Anser ends by assigning to this. Its class is then a global.
var module = {};
