// While a run is under way, reads the page again and swaps the parts that changed.
// Everything works without this script.
"use strict";

function swap(part, fresh) {
  for (const open of part.querySelectorAll("details[open]")) {
    fresh.querySelector(`#${open.id}`)?.setAttribute("open", "");
  }
  for (const id of fresh.querySelectorAll("[name=form_id]")) {
    id.value = document.querySelector("[name=form_id]").value;
  }
  if (fresh.isEqualNode(part)) return;
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(part, true)) return;
  // The keyboard stays on the control that it was on.
  const name = (node) =>
    node.getAttribute("formaction") ?? node.getAttribute("href") ?? node.parentNode.id;
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const twin =
    focused && [...fresh.querySelectorAll(focused.tagName)].find((n) => name(n) === name(focused));
  part.replaceWith(fresh);
  twin?.focus({ preventScroll: true });
}

async function refresh(wait) {
  if (!document.querySelector("[data-live]")) return;
  await new Promise((resume) => setTimeout(resume, wait));
  const reply = document.hidden ? null : await fetch(location.href).catch(() => null);
  if (reply?.redirected) return location.reload();
  if (reply?.ok) {
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    for (const part of document.querySelectorAll("[data-part]")) {
      const fresh = page.querySelector(`[data-part="${part.dataset.part}"]`);
      if (!fresh) return location.reload();
      swap(part, fresh);
    }
  }
  refresh(Math.min(wait * 1.5, 10000));
}

refresh(600);
