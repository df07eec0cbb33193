// Handing text to the clipboard, and files to the user.

export async function copy(text) {
  // A page that is served over plain HTTP, other than from loopback, has no `navigator.clipboard`.
  if (isSecureContext) return navigator.clipboard.writeText(text);
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  addEventListener("copy", fill);
  const done = document.execCommand("copy");
  removeEventListener("copy", fill);
  if (!done) throw new Error("the browser refused");
}

export function save(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
