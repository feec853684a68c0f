// This service worker only opens a run when its notification is clicked. It caches nothing, and handles no request.

addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(clients.openWindow(event.notification.data));
});
